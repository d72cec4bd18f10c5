"""RUBi (Cadene et al., 2019): in training, a branch that sees only the question takes up its biases."""

from torch import Tensor, nn

HIDDEN_SIZE = 1024


class Rubi(nn.Module):
    """The question-only branch: an MLP whose output masks the model's answer scores, and a classifier on it."""

    def __init__(self, question_size: int, answers: int) -> None:
        super().__init__()
        self.bias = nn.Sequential(
            nn.Linear(question_size, HIDDEN_SIZE),
            nn.ReLU(),
            nn.Linear(HIDDEN_SIZE, HIDDEN_SIZE),
            nn.ReLU(),
            nn.Linear(HIDDEN_SIZE, answers),
        )
        self.classifier = nn.Linear(answers, answers)

    def forward(self, logits: Tensor, question: Tensor) -> tuple[Tensor, Tensor]:
        """The answer scores [B, C] that are trained: `logits` masked by the branch, and the branch's own."""
        bias = self.bias(question.detach())
        return logits * bias.sigmoid(), self.classifier(bias)
