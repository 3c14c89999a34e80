"""`Dependencies` over a few releases in memory, solved by plain backtracking."""

from gpufix.model.dependencies import Conflict, Declared, Graph
from gpufix.model.markers import marker_values
from gpufix.versions import matches, parsed_requirement, ver


def applying(lines, machine, extras=()):
    """The requirements among `lines` whose markers hold, parsed."""
    cases = [{**marker_values(machine), "extra": extra} for extra in ("", *extras)]
    parsed = map(parsed_requirement, lines)
    return [each for each in parsed if not each.marker or any(map(each.marker.evaluate, cases))]


class MemoryIndex:
    """`releases` is name -> version -> the requirements' lines."""

    def __init__(self, releases, machine):
        self.releases, self.machine = releases, machine

    def newest(self, lines):
        found = {}
        for line in lines:
            asked = parsed_requirement(line)
            if allowed := list(asked.specifier.filter(self.releases.get(asked.name, ()))):
                found[line] = max(allowed, key=ver)
        return found

    def declared(self, releases):
        return {
            name: Declared([*map(parsed_requirement, self.releases.get(name, {}).get(version, ()))])
            for name, version in releases.items()
        }

    def graph(self, query):
        offers = {name: dict(versions) for name, versions in self.releases.items()}
        for stub in query.stubs:
            offers.setdefault(stub.name, {})[stub.version] = stub.requirements
        for limit in applying(query.constraints, self.machine):
            offers[limit.name] = _narrowed(offers, limit.name, limit.specifier)
        asked = [(None, each) for each in applying(query.requirements, self.machine)]
        return self._solve(offers, asked, {}, dict(query.preferred)) or Conflict("no solution")

    def _solve(self, offers, asked, versions, preferred):
        """`asked` holds every requirement so far, each with the package that has it."""
        left = {}
        for _, each in asked:
            known = left if each.name in left else offers
            left[each.name] = _narrowed(known, each.name, each.specifier)
        if not all(left.values()) or any(versions[name] not in left[name] for name in versions):
            return None
        undecided = [name for name in left if name not in versions]
        if not undecided:
            users = {n: sorted({user for user, r in asked if user and r.name == n}) for n in left}
            return Graph(versions, users)
        # What requires nothing can be left to the end, where no choice of it can fail.
        name = min(undecided, key=lambda each: not any(left[each].values()))
        extras = {extra for _, each in asked if each.name == name for extra in each.extras}
        for version in _in_order(left[name], preferred.get(name)):
            more = [(name, each) for each in applying(left[name][version], self.machine, extras)]
            if graph := self._solve(offers, asked + more, {**versions, name: version}, preferred):
                return graph
        return None


def _narrowed(offers, name, specifier):
    text = str(specifier)
    return {each: lines for each, lines in offers.get(name, {}).items() if matches(text, each)}


def _in_order(versions, preferred):
    return sorted(versions, key=lambda version: (version == preferred, ver(version)), reverse=True)
