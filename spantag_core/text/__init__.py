"""From raw text to the units that models see."""
