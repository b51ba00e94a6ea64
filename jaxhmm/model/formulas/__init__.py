"""Formulas such as "transition ~ x + lag(y)": from their text to columns of numbers.

A formula is data. Its text is parsed into a small tree of listed operations, and is never run.
"""
