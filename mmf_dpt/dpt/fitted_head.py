"""The fitted head: a small network on frozen vectors of the question and the photo, which is fitted in seconds.

It runs on the CPU, in fp32. Shape letters: N questions, U distinct vectors, D their size, C answers, H hidden size.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from math import ceil

import torch
from torch import Tensor, nn
from torch.nn import functional as F

QUESTION_COMPONENTS = 256
PHOTO_COMPONENTS = 64  # Of each encoder.
HIDDEN_SIZE = 1024
OUTPUT_SCALE = 0.1

EPOCHS = 20
FEWEST_STEPS = 200
BATCH_SIZE = 128
LEARNING_RATE = 3e-3
WEIGHT_DECAY = 0.05
INPUT_NOISE = 0.1

# Novelty is about the squared distance of a unit vector from the span of those that were fitted.
NOVELTY_RIDGE = 0.1
FAMILIAR_QUESTION = 0.225  # A rewording is nearer than this, and a question on another thing twice as far.
SMALLEST_FAMILIAR_PHOTO = 0.05
USUAL_PHOTOS = 0.99  # A photo is familiar up to twice the novelty that this share of the fitted ones stay under.
VECTORS_AT_A_TIME = 4096


@dataclass(frozen=True)
class Vectors:
    """A vector for each of N questions. Those that repeat are held once."""

    distinct: Tensor  # [U, D]
    index: Tensor  # [N]

    def select(self, rows: Tensor) -> "Vectors":
        used, index = self.index[rows].unique(return_inverse=True)
        return Vectors(self.distinct[used], index)


@dataclass(frozen=True)
class HeadInputs:
    """What the frozen encoders make of N questions: the `question`'s vector, and one of the photo for each encoder."""

    question: Vectors
    photos: Sequence[Vectors] = ()

    def select(self, rows: Tensor) -> "HeadInputs":
        return HeadInputs(self.question.select(rows), [photo.select(rows) for photo in self.photos])


class Space(nn.Module):
    """The principal axes of one encoder's vectors. They give the network's inputs, and tell how novel a vector is."""

    mean: Tensor  # [D]
    axes: Tensor  # [D, D], the widest first
    scatter: Tensor  # [D]: the sum of squares along each
    scale: Tensor  # Gives the inputs a mean square of 1.
    familiar: Tensor  # The novelty up to which a vector is wholly familiar.

    def __init__(self, size: int, components: int) -> None:
        super().__init__()
        self.components = min(components, size)
        shapes = {"mean": [size], "axes": [size, size], "scatter": [size], "scale": [], "familiar": []}
        for name, shape in shapes.items():
            self.register_buffer(name, torch.zeros(shape))

    def fit(self, vectors: Tensor) -> None:
        """To the distinct `vectors` [U, D]."""
        self.mean = vectors.mean(0)
        scatter_matrix = torch.zeros_like(self.axes, dtype=torch.float64)
        for chunk in vectors.split(VECTORS_AT_A_TIME):
            centred = (chunk - self.mean).double()
            scatter_matrix += centred.T @ centred
        scatter, axes = torch.linalg.eigh(scatter_matrix)
        self.scatter = scatter.flip(0).clamp(min=0).float()
        self.axes = axes.flip(1).float().contiguous()
        mean_square = self.scatter[: self.components].mean() / len(vectors)
        self.scale = mean_square.rsqrt() if mean_square > 0 else torch.zeros(())

    def forward(self, vectors: Tensor) -> Tensor:
        """Their principal components. An axis along which nothing varied gives 0."""
        kept = slice(self.components)
        has_varied = self.scatter[kept] > self.scatter[0] * torch.finfo(torch.float32).eps
        return (vectors - self.mean) @ self.axes[:, kept] * has_varied * self.scale

    def novelty(self, vectors: Tensor) -> Tensor:
        unexplained = NOVELTY_RIDGE / (self.scatter + NOVELTY_RIDGE)
        return ((vectors - self.mean) @ self.axes).square() @ unexplained

    def novelty_if_left_out(self, fitted: Tensor) -> Tensor:
        """What each of the `fitted` vectors' novelty would be without it, by the Sherman-Morrison formula."""
        novelty = self.novelty(fitted)
        return novelty / (1 - novelty / NOVELTY_RIDGE).clamp(min=torch.finfo(novelty.dtype).eps)

    def familiarity(self, vectors: Tensor) -> Tensor:
        """1 up to the `familiar` novelty, and 0 from twice that."""
        return (2 - self.novelty(vectors) / self.familiar).clamp(0, 1)


class FittedHead(nn.Module):
    """Least-squares regression of each answer's score, on the product of a question's features and its photo's.

    Without photo encoders it reads the question alone.
    """

    def __init__(self, question_size: int, photo_sizes: Sequence[int], hidden_size: int, answers: int) -> None:
        super().__init__()
        self.question_space = Space(question_size, QUESTION_COMPONENTS)
        self.photo_spaces = nn.ModuleList(Space(size, PHOTO_COMPONENTS) for size in photo_sizes)
        self.question = nn.Linear(self.question_space.components, hidden_size)
        photo_components = sum(min(size, PHOTO_COMPONENTS) for size in photo_sizes)
        self.photo = nn.Linear(photo_components, hidden_size, bias=False) if photo_sizes else None
        self.output = nn.Linear(hidden_size, answers)
        nn.init.zeros_(self.output.weight)
        nn.init.zeros_(self.output.bias)

    @classmethod
    def from_tensors(cls, tensors: Mapping[str, Tensor]) -> "FittedHead":
        """From its state dict."""
        photos = sum(key.startswith("photo_spaces.") and key.endswith(".mean") for key in tensors)
        photo_sizes = [len(tensors[f"photo_spaces.{number}.mean"]) for number in range(photos)]
        answers, hidden_size = tensors["output.weight"].shape
        with torch.device("meta"):
            head = cls(len(tensors["question_space.mean"]), photo_sizes, hidden_size, answers)
        head.load_state_dict(tensors, assign=True)
        return head

    @classmethod
    def fit(cls, inputs: HeadInputs, targets: Tensor, seed: int) -> "FittedHead":
        """To the sparse `targets` [N, C]. Time and memory grow linearly with N."""
        with torch.random.fork_rng([]), torch.autocast("cpu", enabled=False):
            torch.default_generator.manual_seed(seed)
            photo_sizes = [photo.distinct.shape[1] for photo in inputs.photos]
            head = cls(inputs.question.distinct.shape[1], photo_sizes, HIDDEN_SIZE, targets.shape[1])
            head._fit_spaces(inputs)
            head._fit_network(inputs, targets)
        return head

    def _spaces_with(self, inputs: HeadInputs) -> list[tuple[Space, Vectors]]:
        spaces = [space for space in self.modules() if isinstance(space, Space)]
        return list(zip(spaces, [inputs.question, *inputs.photos], strict=True))

    def _fit_spaces(self, inputs: HeadInputs) -> None:
        for space, vectors in self._spaces_with(inputs):
            space.fit(vectors.distinct)
        self.question_space.familiar.fill_(FAMILIAR_QUESTION)
        for space, photos in self._spaces_with(inputs)[1:]:
            usual = space.novelty_if_left_out(photos.distinct).quantile(USUAL_PHOTOS)
            space.familiar = (2 * usual).clamp(min=SMALLEST_FAMILIAR_PHOTO)

    @torch.enable_grad()
    def _fit_network(self, inputs: HeadInputs, targets: Tensor) -> None:
        components = [Vectors(space(vectors.distinct), vectors.index) for space, vectors in self._spaces_with(inputs)]
        labels, scores = _padded(targets)
        steps = max(ceil(EPOCHS * len(labels) / BATCH_SIZE), FEWEST_STEPS)
        epochs = ceil(steps * BATCH_SIZE / len(labels))
        order = torch.cat([torch.randperm(len(labels)) for _ in range(epochs)])
        optimizer = torch.optim.AdamW(self.parameters(), LEARNING_RATE, weight_decay=WEIGHT_DECAY, fused=True)
        schedule = torch.optim.lr_scheduler.OneCycleLR(
            optimizer, LEARNING_RATE, steps, pct_start=0.1, anneal_strategy="linear", cycle_momentum=False
        )
        for rows in order.split(BATCH_SIZE)[:steps]:
            exact = [each.distinct[each.index[rows]] for each in components]
            predicted = self._network(*(each + INPUT_NOISE * torch.randn_like(each) for each in exact))
            wanted = torch.zeros_like(predicted).scatter_add(1, labels[rows], scores[rows])
            (predicted - wanted).square().sum(1).mean().backward()
            optimizer.step()
            optimizer.zero_grad()
            schedule.step()

    def _network(self, question: Tensor, *photos: Tensor) -> Tensor:
        hidden = F.gelu(self.question(question))
        if self.photo is not None:
            hidden = hidden * (1 + self.photo(torch.cat(photos, dim=1)))
        return OUTPUT_SCALE * self.output(hidden)

    @torch.no_grad()
    def forward(self, inputs: HeadInputs) -> Tensor:
        """Each answer's expected score [N, C], from 0 to 1."""
        with torch.autocast("cpu", enabled=False):
            components = [space(vectors.distinct)[vectors.index] for space, vectors in self._spaces_with(inputs)]
            return self._network(*components).clamp(0, 1)

    def familiarity(self, inputs: HeadInputs) -> Tensor:
        """[N]: 1 for a question and a photo like those that it was fitted on, and 0 if either is unlike all."""
        with torch.autocast("cpu", enabled=False):
            each = [space.familiarity(vectors.distinct)[vectors.index] for space, vectors in self._spaces_with(inputs)]
        return torch.stack(each).amin(0)


def _padded(targets: Tensor) -> tuple[Tensor, Tensor]:
    """Of each row of the sparse `targets`, the labels that score and their scores, both padded with zeros."""
    targets = targets.coalesce()
    rows, columns = targets.indices()
    places = torch.arange(len(rows)) - torch.searchsorted(rows, rows)
    shape = (len(targets), int(places.max()) + 1 if len(rows) else 1)
    labels = torch.zeros(shape, dtype=torch.long).index_put((rows, places), columns)
    return labels, torch.zeros(shape).index_put((rows, places), targets.values())
