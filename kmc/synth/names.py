"""Names for a synthetic shop's items."""

from collections.abc import Sequence

KINDS = (
    *("kettle", "backpack", "desk lamp", "running shoes", "frying pan", "headphones", "tent"),
    *("raincoat", "armchair", "teapot", "bicycle bell", "notebook", "garden hose", "pillow"),
    *("chess set", "drill", "yoga mat", "wall clock", "suitcase", "scarf", "blender", "kite"),
    *("watering can", "keyboard", "bath towel", "dog lead", "sunglasses", "guitar", "doormat"),
)
COLOURS = ("Black", "White", "Navy", "Red", "Olive", "Grey", "Yellow", "Teal", "Sand", "Plum")
RANGES = ("Classic", "Compact", "Pro", "Eco", "Deluxe", "Mini")


def item_names(categories: Sequence[int], per_category: int) -> list[str]:
    """One name per item, such as "Navy kettle Pro". The kinds repeat as numbered series."""
    names = []
    for item, category in enumerate(categories):
        series, kind = divmod(category, len(KINDS))
        product_range, colour = divmod(item % per_category, len(COLOURS))
        name = f"{COLOURS[colour]} {KINDS[kind]} {RANGES[product_range % len(RANGES)]}"
        names.append(f"{name} {series + 1}" if series else name)
    return names
