"""A harness, compiled once for all of its episodes."""

from envrig.harness import schema
from envrig.harness.legs import LegPlan, lay_out, spell_location
from envrig.protocol.limits import Limits
from envrig.v1 import values_pb2 as pb
from envrig_server.harness.chain import CompiledChain
from envrig_server.harness.compiled_contract import CompiledContract
from envrig_server.harness.contract import RunningContract
from envrig_server.harness.hooks import Hooks
from envrig_server.harness.layer import LegContext, RunningLayer
from envrig_server.harness.sandbox import HookSandbox
from envrig_server.harness.stage import CompiledStage
from envrig_server.harness.tool_layers import AddedTools, Pages, RenamedTools, ToolChanges


class _ContractLayers:
    """A Contract as it runs: its rules, between the layers that offer other tools."""

    def __init__(self, contract: CompiledContract) -> None:
        self.asks_code = bool(contract.code and "on_tools" in contract.code.hooks)
        self._contract = contract
        rules = [rule.spec for rule in contract.on_leg]
        self._changes = ToolChanges(
            [rule.add_tool for rule in rules if rule.add_tool],
            {rule.when.tools[0]: rule.rename for rule in rules if rule.rename},
            contract.location,
        )

    async def open(
        self, top: RunningLayer, leg: LegContext, history: list[pb.Turn]
    ) -> RunningLayer:
        contract, changes, depth = self._contract, self._changes, self._contract.limits.json_depth
        hooks = Hooks(contract.code, leg, {}) if contract.code else None
        leg.notes.fired += [rule.location for rule in contract.on_leg]
        if hooks and self.asks_code:
            changes = changes.with_more(*await hooks.on_tools(top.tools))
        if changes.added:
            top = AddedTools(top, leg, depth, changes).open(history)
        top = rules = RunningContract(contract, top, leg, hooks)
        await rules.open(history)
        if contract.may_paginate:
            top = Pages(rules, leg, depth).open(history)
        return RenamedTools(top, leg, depth, changes).open(history) if changes.renames else top


class CompiledLeg:
    """The layers of one leg, innermost first, with the step limits that they set."""

    def __init__(self, plan: LegPlan, sandbox: HookSandbox, limits: Limits) -> None:
        self.env = plan.env
        self.task = plan.task
        self.rule_work = limits.rule_work
        self.step_limits: list[int] = []
        self.changes_tools = False
        """In more than `read_more`, which a trainer that reads the tools once can know of."""
        self.has_own_tools = False
        self._layers: list[CompiledStage | _ContractLayers] = []
        for layer in plan.layers:
            spec, location = layer.spec, spell_location(layer.location)
            if isinstance(spec, schema.Stage):
                self._layers.append(CompiledStage(spec, location))
                continue
            contract = CompiledContract(spec, location, sandbox, limits)
            self._layers.append(layers := _ContractLayers(contract))
            self.step_limits.append(spec.max_steps or 0)
            self.changes_tools |= bool(contract.on_tools or contract.on_leg or layers.asks_code)
            self.has_own_tools |= self.changes_tools or contract.may_paginate

    async def open(
        self, leg: LegContext, first: pb.Observation
    ) -> tuple[RunningLayer, list[pb.Turn]] | None:
        """Plays each Stage, and wraps each Contract around what lies beneath it.

        Returns the outermost layer, and the opening observation followed by each shown action with
        its result. It is None if `expert_plan` has used the environment's episode up.
        """
        top: RunningLayer = leg.environment
        history = [pb.Turn(observation=first)]
        for layer in self._layers:
            if isinstance(layer, _ContractLayers):
                top = await layer.open(top, leg, history)
            elif (staged := await layer.play(top, leg, history)) is None:
                return None
            else:
                history = staged
        return top, history


class CompiledHarness:
    """A harness's legs, and the Chain that joins them if there are several."""

    def __init__(self, spec: schema.HarnessSpec, sandbox: HookSandbox, limits: Limits) -> None:
        self.legs = [CompiledLeg(plan, sandbox, limits) for plan in lay_out(spec)]
        self.chain = CompiledChain(spec.chain) if spec.chain else None
