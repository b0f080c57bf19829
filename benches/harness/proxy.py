"""What Seawall and its peers have in common."""

from dataclasses import dataclass

from harness.process import Process


@dataclass
class Proxy:
    name: str
    process: Process
    port: int

    def memory_bytes(self) -> int:
        return self.process.proportional_bytes()
