"""verdiff: is the slowdown real, where is it, why, and since which release?"""
