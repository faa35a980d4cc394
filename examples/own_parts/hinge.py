"""A staleness rule: slightly stale updates count in full, older ones for less, and the oldest not at all."""

import fedrig


class Hinge(fedrig.StalenessRule):
    def factor(self, staleness, context):
        if staleness > 6:
            return 0  # which drops the update
        return 1 / max(1, staleness - 1)
