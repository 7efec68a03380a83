"""The loop that predicts and then learns each row, and the arithmetic that models share."""
