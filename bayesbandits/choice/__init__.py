"""What may be chosen, and how one choice is made: candidates, limits, floors and propensities."""
