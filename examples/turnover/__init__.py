"""A Faust app that follows the bank, and keeps its turnover by the minute."""
