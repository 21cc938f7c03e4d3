"""A controller that works in the plant's units, on an environment whose wrappers have others."""

from typing import Any

from vipc.wrappers.translation import Translation


class Translated:
    """It has the attributes of the `controller` inside."""

    def __init__(self, controller: Any, translation: Translation) -> None:
        if refusal := translation.unreadable or translation.undrivable:
            raise refusal
        self.controller, self.translation = controller, translation

    def reset(self) -> None:
        self.controller.reset()

    def __call__(self, observation: Any) -> Any:
        return self.translation.command(self.controller(self.translation.measurement(observation)))

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name == "controller":
            raise AttributeError(name)
        return getattr(self.controller, name)

    def __repr__(self) -> str:
        return f"{self.controller!r} through wrappers"


def untranslated(controller: Any) -> Any:
    return controller.controller if isinstance(controller, Translated) else controller
