"""What generates the data of a scenario: a true model, its subjects, and the layout."""
