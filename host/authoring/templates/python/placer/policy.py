"""Puts each task where the most of one resource is free, but never on an agent with the attribute `cordoned`."""

from apportion import Agent, Placer, Placing, setting


class Roomiest(Placer):
    resource: str = setting("cpus", "The resource to look for the most of.")

    def filter(self, task: Placing, agent: Agent) -> bool:
        """Only agents that the task fits get this far."""
        return "cordoned" not in agent.attributes

    def score(self, task: Placing, agent: Agent) -> float:
        return agent.free.of(self.resource)
