"""Runs today's code on a recorded turn, with the answers, the clock and the order of work that it had."""
