"""How results show themselves."""

from typing import ClassVar

from ..numerics.progress import with_clocks
from ..report import summary as summaries


class Printed:
    """Shows `summary()` in a terminal and in Jupyter."""

    _internal: ClassVar[tuple[str, ...]] = ()  # what tab completion leaves out, class by class

    def __init_subclass__(cls) -> None:
        """Whatever a user asks of a result shows its progress, should it prove slow."""
        super().__init_subclass__()
        package = __name__.partition(".")[0]
        for kind in cls.__mro__:
            if kind.__module__.startswith(f"{package}."):
                with_clocks(kind)

    def summary(self) -> summaries.Summary:
        raise NotImplementedError

    def __repr__(self) -> str:
        return str(self.summary())

    def _repr_html_(self) -> str:
        return self.summary().html

    def __dir__(self) -> list[str]:
        hidden = {name for kind in type(self).__mro__ for name in vars(kind).get("_internal", ())}
        return [name for name in super().__dir__() if name not in hidden]
