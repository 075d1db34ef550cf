"""Follow a drone through noisy position fixes with a Kalman filter."""
import numpy as np


class Tracker:
    def __init__(self, interval):
        self.motion = np.array([[1, 0, interval, 0], [0, 1, 0, interval], [0, 0, 1, 0], [0, 0, 0, 1.0]])
        self.sensor = np.array([[1.0, 0, 0, 0], [0, 1.0, 0, 0]])
        self.state = np.zeros(4)
        self.doubt = np.full((4, 4), 0.1)

    def update(self, fix, accuracy):
        state = self.motion @ self.state
        doubt = self.motion @ self.doubt @ self.motion.T + 1e-3
        noise = np.diag([accuracy, accuracy])
        gain = doubt @ self.sensor.T @ np.linalg.inv(self.sensor @ doubt @ self.sensor.T + noise)
        self.state = state + gain @ (fix - self.sensor @ state)
        self.doubt = doubt - gain @ self.sensor @ doubt
        return self.state[:2]


def flight(count):
    rng = np.random.default_rng(8)
    for tick in range(count):
        position = np.array([tick * 0.02, tick * 0.02])
        accuracy = 0.5 + tick % 7 / 10
        yield position, position + rng.normal(0, accuracy**0.5, 2), accuracy


def main():
    tracker, missed, count = Tracker(0.1), 0.0, 30_000
    for position, fix, accuracy in flight(count):
        missed += float(np.abs(tracker.update(fix, accuracy) - position).sum())
    print(f"mean miss: {missed / count:.3f} m")


if __name__ == "__main__":
    main()
