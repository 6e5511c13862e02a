"""A lab's own pipeline, in three modules that are installed nowhere. `toy` is tests/toy.py."""

from toy import Toy


class Gated(Toy):
    def step(self):
        # Imported late, so that merely loading the space does not reveal the module.
        import gate

        metrics = super().step()
        if self.epoch == 2:
            gate.wait(self.context.data["gate"])
        return metrics
