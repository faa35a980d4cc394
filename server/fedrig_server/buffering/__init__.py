"""Asynchronous rounds, as FedBuff has them: tasks start one by one, and a round is one full buffer."""
