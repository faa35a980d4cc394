"""A server optimiser: SGD with Nesterov's momentum."""

import fedrig


class Nesterov(fedrig.ServerOptimizer):
    def step(self, x, move, state):
        rate, beta = self.settings.server_learning_rate, self.settings.server_momentum
        velocity = beta * state.get("velocity", 0) + move
        return x + rate * (move + beta * velocity), {"velocity": velocity}
