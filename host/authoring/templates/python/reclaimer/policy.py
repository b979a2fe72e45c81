"""Takes back offers that break a limit, and any that has gone unanswered for too long."""

from apportion import Reclaimer, setting


class Expiry(Reclaimer):
    max_age_s: int = setting(60, "For how many seconds an offer may go unanswered.")

    def reclaim(self) -> None:
        self.rescind_over_limits()
        for offer in self.cluster.offers.values():
            due = offer.made_at + self.max_age_s * 1000
            if due <= self.now:
                self.rescind(offer, "it went unanswered for too long")
            else:
                self.wake_at(due)
