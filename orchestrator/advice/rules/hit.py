"""What a rule says about one call."""

from dataclasses import dataclass, field

from orchestrator.advice.finding import ChainStep
from orchestrator.advice.values import Call


@dataclass(frozen=True)
class Hit:
    call: Call
    message: str
    fix: str
    chain: list[ChainStep] = field(default_factory=list)
