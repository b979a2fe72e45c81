"""Serves the shortest jobs first. Frameworks with open demand are offered what is left, in turns."""

import math

from apportion import Allocator


class ShortestFirst(Allocator):
    def allocate(self) -> None:
        queue = sorted(self.cluster.requests.values(), key=lambda it: (it.estimate or math.inf, it.serial))
        for request in queue:
            # This places one task or a whole gang, or else records why not.
            while self.serve(request):
                pass
        self.offer_in_turns()
