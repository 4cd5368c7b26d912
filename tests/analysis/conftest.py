import random

import pytest

from kmc.cli import main
from kmc.synth import Shop
from kmc.write import write_table


@pytest.fixture(scope="session")
def shop(tmp_path_factory):
    """A folder with train.csv (which has noise), test.csv and names.csv, and baskets.csv."""
    folder = tmp_path_factory.mktemp("shop")
    made = Shop(4_000, items=300)
    write_table(made.log(0.05), folder / "train.csv")
    write_table(made.later(200), folder / "test.csv")
    write_table(made.catalogue(), folder / "names.csv")
    rng = random.Random(0)
    rows = [
        f"u{user},{basket},p{user % 6 * 8 + rng.randrange(12)}\n"
        for user in range(90)
        for basket in range(rng.randint(1, 6))
        for _ in range(3)
    ]
    (folder / "baskets.csv").write_text("".join(["user_id,basket_id,item_id\n", *rows]))
    return folder


@pytest.fixture
def kmc(capsys):
    """Runs a command, checks its exit code, and returns its `.out` and `.err`."""

    def run(*words, code=0):
        result = main([str(word) for word in words])
        printed = capsys.readouterr()
        assert result == code, printed.err
        return printed

    return run
