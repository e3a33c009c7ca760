from tests.shared.tape import recordings

__all__ = ["recordings"]
