"""A C preprocessor's macro expansion: arguments, `#`, `##`, variadics and rescanning."""

import json
import re
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple

from opfinder.indexers.corpus import HEADERS
from opfinder.indexers.cpp.directives import Directives, Macro, read_directives
from opfinder.indexers.cpp.text import Lines, arguments, replace_spans, without_comments

SharedMacros = Mapping[str, Sequence[tuple[str, str]]]  # name -> header and encoded macro

# Well above what PyTorch's own files need.
MOST_TOKENS_PER_FILE = 300_000
DEEPEST_NESTING = 100

_TOKEN = re.compile(
    r""""(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])'|\d[\w.]*|\w+|\#\#|::|->|<<<|>>>|&&|\|\||\+\+|--|<<|\.\.\.
    |[-+*/%&|^<>=!]=|\n|\S""",
    re.X,
)
_SHOUTED_CALL = re.compile(r"\b[A-Z_][A-Z0-9_]{3,}(?=\s*\()")
# Other indexers read these as they stand.
_IDIOM = re.compile(
    r"""(?:ALSO_)?REGISTER_(?:[A-Z0-9]+_|ALL_CPU_|NO_\w+_)?DISPATCH$|(?:DECLARE|DEFINE)_DISPATCH$|jiterator_
    |TORCH_(?:\w*META_FUNC|IMPL_FUNC|LIBRARY|FN|SELECTIVE)""",
    re.X,
)
# Expanding these would only bury their arguments in error handling and dtype switches.
_WRAPPER = re.compile(
    r"AT_(?:DISPATCH|PRIVATE|WRAP|EXPAND|AP\d)|CHECK|ASSERT|WARN|ERROR|^C10_(?!CONCAT)|RECORD_"
)


class ExpansionLimitError(Exception):
    pass


class Token(NamedTuple):
    text: str
    line: int = 0  # counted from the start of the macro's use; 0 for a token of a macro's body
    hidden: frozenset[str] = frozenset()  # the macros that made it, which it must not expand again


class MacroUse(NamedTuple):
    macro: Macro
    line: int


def shared_macros(path: str, text: str) -> dict[str, str]:
    """The macros that a header lends to other files."""
    if not path.endswith(HEADERS) or not re.search(r"#\s*define\s+[A-Z0-9_]+\(", text):
        return {}
    found = read_directives(path, without_comments(text))
    return {
        macro.name: json.dumps(macro[:-1])
        for macro in sorted(found.macros, key=lambda macro: macro.line not in found.other_build)
        if macro.params is not None
        and macro.name.isupper()
        and macro.name not in found.undefined
        and not _IDIOM.match(macro.name)
        and not _WRAPPER.search(macro.name)
    }


def _tokenize(text: str) -> list[Token]:
    tokens, line = [], 0
    for word in _TOKEN.findall(text):
        if word == "\n":
            line += 1
        else:
            tokens.append(Token(word, line))
    return tokens


@lru_cache(maxsize=1024)
def _body_words(body: str) -> list[str]:
    return [word for word in _TOKEN.findall(body) if word != "\n"]


class Expander:
    def __init__(self, lookup: Callable[[str], Macro | None], budget: int = MOST_TOKENS_PER_FILE) -> None:
        self._lookup = lookup
        self._budget = budget

    def expand(self, text: str) -> str:
        """The expansion, in which the first copy of each argument stays on its own line."""
        words, line = [], 0
        for token in self._rescan(_tokenize(text), 0):
            if token.line > line:
                words.append("\n" * (token.line - line))
                line = token.line
            words.append(token.text)
        return " ".join(words).replace(" :: ", "::")

    def _rescan(self, tokens: list[Token], nesting: int) -> list[Token]:
        if nesting > DEEPEST_NESTING:
            raise ExpansionLimitError(f"macro arguments nest more than {DEEPEST_NESTING} deep")
        done, pending = [], tokens[::-1]
        while pending:
            token = pending.pop()
            macro = self._lookup(token.text) if token.text not in token.hidden else None
            args = None if macro is None else [] if macro.params is None else _take_arguments(pending)
            if macro is None or args is None:
                done.append(token)
            else:
                pending += self._substitute(macro, args, token.hidden | {macro.name}, nesting)[::-1]
        return done

    def _substitute(
        self, macro: Macro, args: list[list[Token]], hidden: frozenset[str], nesting: int
    ) -> list[Token]:
        bound, expanded = _bind(macro.params or [], args), dict[str, list[Token]]()
        words, made = _body_words(macro.body), list[Token]()
        left = 0  # how many tokens the left operand of a `##` has
        for position, word in enumerate(words):
            before, after = words[position - 1 : position], words[position + 1 : position + 2]
            if word == "##" or (word == "#" and after and after[0] in bound):
                continue
            if word not in bound:
                tokens = [Token(word, 0, hidden)]
            elif before == ["#"]:
                tokens = [Token(json.dumps("".join(token.text for token in bound[word])))]
            elif before == ["##"] or after == ["##"]:
                tokens = [Token(token.text, token.line, token.hidden | hidden) for token in bound[word]]
            else:
                if word not in expanded:
                    expanded[word] = [
                        Token(token.text, token.line, token.hidden | hidden)
                        for token in self._rescan(bound[word], nesting + 1)
                    ]
                tokens = expanded[word]
            self._spend(len(tokens) + 1)
            if before != ["##"] or not left:
                left = len(tokens)
            elif made[-1].text == ",":  # `, ##__VA_ARGS__` drops the comma if there are none
                del made[len(made) - (not tokens) :]
                left = len(tokens)
            elif tokens:
                self._spend(len(made[-1].text))
                tokens = [Token(made.pop().text + tokens[0].text, tokens[0].line, hidden), *tokens[1:]]
            made += tokens
        return made

    def _spend(self, tokens: int) -> None:
        self._budget -= tokens
        if self._budget < 0:
            raise ExpansionLimitError(f"macros expand to more than {MOST_TOKENS_PER_FILE:,} tokens")


def _take_arguments(pending: list[Token]) -> list[list[Token]] | None:
    """Pops a parenthesised argument list off the reversed tokens, if one comes next."""
    if not pending or pending[-1].text != "(":
        return None
    args, depth = [list[Token]()], 0
    for position in range(len(pending) - 2, -1, -1):
        token = pending[position]
        if depth == 0 and token.text == ")":
            del pending[position:]
            return args
        if depth == 0 and token.text == ",":
            args.append([])
        else:
            depth += (token.text == "(") - (token.text == ")")
            args[-1].append(token)
    return None


def _bind(params: list[str], args: list[list[Token]]) -> dict[str, list[Token]]:
    bound = {}
    for position, param in enumerate(params):
        if param.endswith("..."):
            rest = [token for arg in args[position:] for token in (Token(","), *arg)]
            bound[param[:-3] or "__VA_ARGS__"] = rest[1:]
        else:
            bound[param] = args[position] if position < len(args) else []
    return bound


class FileExpansion:
    """Expands the macros that make code in one file, in place, so that every line keeps its number."""

    def __init__(self, found: Directives, shared: SharedMacros) -> None:
        self.uses: dict[int, MacroUse] = {}  # for each line that holds expanded code
        self.consulted: set[str] = set()  # the file must be indexed again if a header changes one of these
        self.problems: list[str] = []
        self.other_build = found.other_build
        self._found, self._shared = found, shared
        self._own: dict[str, list[Macro]] = {}
        for macro in found.macros:
            if not _IDIOM.match(macro.name):
                self._own.setdefault(macro.name, []).append(macro)
        self._line = 0
        self._lent: dict[str, Macro | None] = {}
        self.text = self._expand(found.text)

    def use_line(self, line: int) -> int:
        """Code that a macro makes is placed at the first line of the macro's use."""
        return self.uses[line].line if line in self.uses else line

    def _expand(self, text: str) -> str:
        names = {name for name in set(_SHOUTED_CALL.findall(text)) if self._lent_macro(name)}
        # An object-like macro that is no statement is a constant or an alias, better left as named.
        names |= {
            name for name, (macro, *_) in self._own.items() if macro.params is not None or ";" in macro.body
        }
        if not names:
            return text
        expander, lines, spans, done = Expander(self._lookup), Lines(text), [], 0
        for match in re.finditer(rf'"(?:\\.|[^"\\\n])*"|\b({"|".join(sorted(names))})\b(\s*\()?', text):
            self._line = lines.at(match.start())
            if match.start() < done or not match[1] or not (macro := self._lookup(match[1])):
                continue
            end = match.end(1) if macro.params is None else match[2] and arguments(text, match.end() - 1)[1]
            if not isinstance(end, int) or end < 0:
                continue
            try:
                spans.append((match.start(), end, expander.expand(text[match.start() : end])))
            except ExpansionLimitError as error:
                self.problems.append(f"line {self._line}: {error}; the macros from here on were not expanded")
                break
            self.uses |= dict.fromkeys(range(self._line, lines.at(end - 1) + 1), MacroUse(macro, self._line))
            done = end
        return replace_spans(text, spans)

    def _lookup(self, name: str) -> Macro | None:
        if own := self._own.get(name):
            earlier = [macro for macro in own if macro.line < self._line]
            in_build = [macro for macro in earlier if macro.line not in self._found.other_build]
            if earlier:
                return (in_build or earlier)[-1]
        return self._lent_macro(name) if name.isupper() else None

    def _lent_macro(self, name: str) -> Macro | None:
        if name not in self._lent:
            self._lent[name] = None
            if not _IDIOM.match(name) and not _WRAPPER.search(name):
                self.consulted.add(name)
                offers = self._shared.get(name, ())
                if len(offers) > 1:
                    offers = [offer for offer in offers if offer[0].endswith(tuple(self._found.includes))]
                if offers:
                    _, params, body, line = json.loads(offers[0][1])
                    self._lent[name] = Macro(name, params, body, line, offers[0][0])
        return self._lent[name]
