"""The hit rate to expect with less or more memory."""


class Curve:
    def estimate(self) -> list[tuple[float, float]]:
        """(capacity factor, hit rate from 0 to 1) for 0.5, 1, 2, 4 and inf. Empty while there is too little traffic."""
        return []
