"""Keeps many small containers alive, which the garbage collector visits again and again."""

table = {}
for number in range(800_000):
    table[number, number + 1] = (number, (number + 2, number + 3))
print(len(table))
