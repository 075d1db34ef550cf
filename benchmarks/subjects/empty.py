def time_nothing() -> None:
    pass
