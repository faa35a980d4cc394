"""Prefers the classes whose tasks have been shortest. Ranking classes keeps jitter out of the choice."""

import numpy as np

import fedrig


class Fastest(fedrig.Selector):
    def __init__(self):
        self.total_s, self.tasks = {}, {}

    def observe(self, seen):
        name = seen.device_class
        self.total_s[name] = self.total_s.get(name, 0) + seen.elapsed_s
        self.tasks[name] = self.tasks.get(name, 0) + 1

    def select(self, online, count, context):
        mean_s = [self.total_s.get(name, 0) / self.tasks.get(name, 1) for name in context.classes]
        ties = np.random.rand(len(mean_s))  # fedrig has seeded it
        return sorted(online, key=lambda device: (mean_s[device], ties[device]))[:count]
