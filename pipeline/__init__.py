"""sgdstream: online logistic regression on streams."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pipeline.estimator import OnlineLogisticRegression
    from pipeline.subscriber import Subscriber

__all__ = ["OnlineLogisticRegression", "Subscriber"]


def __getattr__(name: str) -> type:
    """Import a public class on first use, since river and numba are slow to load."""
    if name == "OnlineLogisticRegression":
        from pipeline.estimator import OnlineLogisticRegression

        return OnlineLogisticRegression
    if name == "Subscriber":
        from pipeline.subscriber import Subscriber

        return Subscriber
    raise AttributeError(f"module 'pipeline' has no attribute {name!r}")
