"""The tree of tasks that scikit-learn's callbacks are told of. Before 1.9 it has no callbacks."""

import contextlib
from collections.abc import Iterator
from typing import Any, NamedTuple


class Task(NamedTuple):
    """A part of an estimator's `fit`."""

    owner: Any
    context: Any  # scikit-learn's `CallbackContext`, or None if nothing listens

    @classmethod
    def root(cls, owner: Any, subtasks: int) -> "Task":
        """The whole of the `fit`. A context sends its owner to every job, so has to be needed."""
        if not getattr(owner, "_skl_callbacks", None):
            return cls(owner, None)
        return cls(owner, owner._init_callback_context(max_subtasks=subtasks))

    def child(self, name: str, **settings: Any) -> "Task":
        """A part of this task. The `settings` are those of `CallbackContext.subcontext`."""
        return Task(self.owner, self.context and self.context.subcontext(name, **settings))

    @contextlib.contextmanager
    def running(self, inner: Any = None, **data: Any) -> Iterator["Task"]:
        """Tell of its beginning and end, and pass the callbacks on to an `inner` estimator."""
        if self.context is None:
            yield self
            return
        with contextlib.ExitStack() as stack:
            if inner is not None:
                stack.enter_context(self.context.propagate_callback_context(inner))
            self.context.call_on_fit_task_begin(estimator=self.owner, **data)
            yield self
        self.context.call_on_fit_task_end(estimator=self.owner, **data)

    def for_a_fit(self) -> dict[str, Any]:
        """The arguments by which scikit-learn's `_fit_and_score` tells of this task itself."""
        return {} if self.context is None else {"caller": self.owner, "callback_ctx": self.context}
