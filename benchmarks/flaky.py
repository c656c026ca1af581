"""How often a simulated bisection of a flaky failure is right, and what it costs.

Usage: python -m benchmarks.flaky
"""

from tests.search.simulated import VERSIONS, flaky_searches, tuned_attempts

PLACES = {"anywhere": None, "at the good end": 1, "at the bad end": VERSIONS - 1}

if __name__ == "__main__":
    print("rate  boundary         right of 1,000  stacks  attempts  against tuned repeats")
    for rate in (0.5, 0.2, 0.05):
        for place, first_bad in PLACES.items():
            right, stacks, attempts = flaky_searches(rate, first_bad)
            ratio = "" if first_bad else f"{attempts / tuned_attempts(rate):.2f}"
            print(f"{rate:<5} {place:<16} {right:<15} {stacks:<7.1f} {attempts:<9.0f} {ratio}")
