"""The options that ./start keeps for itself."""

from dataclasses import dataclass, field

from . import SetupError

OPTIONS_WITH_TEXT = ("-p", "--prompt")


@dataclass
class Options:
    added: list[str] = field(default_factory=list)
    dropped: list[str] = field(default_factory=list)
    fetch_compiler: bool = False


def split_options(arguments: list[str]) -> tuple[Options, list[str]]:
    """Ours, and the arguments that are left for esker."""
    options, words, left = Options(), iter(arguments), list[str]()
    lists = {"--with": options.added, "--without": options.dropped}
    for word in words:
        name, equals, value = word.partition("=")
        if word == "--":
            left += [word, *words]
        elif left[-1:] and left[-1] in OPTIONS_WITH_TEXT:
            left.append(word)
        elif word == "--fetch-compiler":
            options.fetch_compiler = True
        elif name in lists:
            if not (value := value if equals else next(words, "")):
                raise SetupError(f"{name} needs a package's folder, wheel or URL.")
            lists[name].append(value)
        else:
            left.append(word)
    return options, left
