"""Puts each task where the most of one resource is free, but never on an agent with the attribute `cordoned`."""

from apportion import Agent, DependsOn, Placer, Placing, setting


class Roomiest(Placer):
    resource: str = setting("cpus", "The resource to look for the most of.")

    # This lets the SDK keep scores until an agent changes. Widen it if `filter` or `score` comes to look at more.
    depends_on = DependsOn.AGENT

    def filter(self, task: Placing, agent: Agent) -> bool:
        """The SDK sees to it that the task fits."""
        return "cordoned" not in agent.attributes

    def score(self, task: Placing, agent: Agent) -> float:
        return agent.free.of(self.resource)
