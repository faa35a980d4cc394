"""Prefers the classes whose tasks have been shortest. Ranking classes keeps jitter out of the choice."""

import random

import fedrig


class Fastest(fedrig.Selector):
    def __init__(self):
        self.total_s, self.tasks = {}, {}

    def observe(self, seen):
        name = seen.device_class
        self.total_s[name] = self.total_s.get(name, 0) + seen.elapsed_s
        self.tasks[name] = self.tasks.get(name, 0) + 1

    def select(self, online, count, context):
        mean_s = {name: self.total_s[name] / tasks for name, tasks in self.tasks.items()}
        random.shuffle(online)  # breaks ties; fedrig has seeded it
        return sorted(online, key=lambda device: mean_s.get(context.classes[device], 0))[:count]
