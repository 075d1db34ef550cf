import os


class Many:
    params = list(range(int(os.environ.get("TF_CASES", "1"))))

    def time_sum(self, start: int) -> int:
        return sum(range(start, start + 1000))
