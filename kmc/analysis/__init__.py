"""Understanding values and acting on them. docs/analysis.md is the manual."""
