"""Marks a program's statements, loops and steps, and notices how it ends."""
