"""What a study's `report.html` and `tables.tex` are made of."""
