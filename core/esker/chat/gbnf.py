"""llama.cpp's grammars, in llguidance's dialect."""

MAX_RULES = 1000


def gbnf_as_lark(gbnf: str) -> str:
    from llguidance.gbnf_to_lark import gbnf_to_lark

    try:
        return gbnf_to_lark(gbnf)
    except Exception as error:  # it raises the base class
        raise ValueError(error) from error
