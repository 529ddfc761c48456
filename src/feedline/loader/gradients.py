"""Gradients of single examples, for the learned orders."""

from collections.abc import Callable
from typing import Any

from feedline.errors import UsageError
from feedline.extras import require


def per_example_gradients(
    model: Any, loss: Callable[[Any, Any], Any], inputs: Any, targets: Any, set_grad: bool = False
) -> Any:
    """The gradient of `loss(model(inputs), targets)` for each example alone, as `[rows, parameters]`.

    Each example goes through the model as a batch of one, and frozen parameters are left out. With
    `set_grad`, each parameter's `.grad` becomes the mean over the rows, which saves a backward pass.
    """
    torch = require("torch", "torch")
    if isinstance(model, torch.nn.parallel.DistributedDataParallel):
        model = model.module
    trained = {name: each for name, each in model.named_parameters() if each.requires_grad}
    if not trained:
        raise UsageError("the model has no parameter that requires a gradient")
    if len(inputs) != len(targets):
        raise UsageError(f"there are {len(inputs)} inputs and {len(targets)} targets")

    def example_loss(parameters: dict[str, Any], own_input: Any, target: Any) -> Any:
        return loss(torch.func.functional_call(model, parameters, (own_input[None],)), target[None]).sum()

    for_each = torch.func.vmap(torch.func.grad(example_loss), (None, 0, 0), randomness="different")
    gradients = for_each({name: each.detach() for name, each in trained.items()}, inputs, targets)
    if set_grad:
        for name, parameter in trained.items():
            parameter.grad = gradients[name].mean(0)
    return torch.cat([each.reshape(len(inputs), -1) for each in gradients.values()], dim=1)
