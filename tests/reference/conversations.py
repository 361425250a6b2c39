"""Conversations for comparing chat templates."""


def turn(role, content, **more):
    return {"role": role, "content": content, **more}


def rounds(*texts):
    return [turn(("user", "assistant")[i % 2], text) for i, text in enumerate(texts)]


def call(name, arguments, key):
    return {"type": "function", "id": key, "function": {"name": name, "arguments": arguments}}


SYSTEM = turn("system", "Answer in few words.")
THREE_ROUNDS = rounds("Name a bird.", "A wren.", "Another?", "A rook.", "And a fish?", "A pike.")

PLAIN = [
    {"messages": messages}
    for messages in (
        rounds("Name a bird.", "A wren."),
        [SYSTEM, *rounds("Name a bird.", "A wren.")],
        THREE_ROUNDS,
        [SYSTEM, *THREE_ROUNDS],
        [SYSTEM, *THREE_ROUNDS[:3]],
        rounds("Yes", "Yes", "Yes", "Yes"),
        rounds("assistant", "assistant", "user", "user"),
        rounds(" Padded \n", "\n\n  Padded too.\u00a0\n", "\tAgain", " Again "),
        rounds(
            "Größe? 世界 🙂", "🙂 Ünï\u0301 «ça» 世界", "'q' \"d\" \\ {{ x }}", "<b>&</b>\r\nOK"
        ),
        rounds("Say nothing.", "", "Now a table.", "<table>1</table>"),
        rounds("Only a question."),
    )
]

TOOLS = [
    {
        "type": "function",
        "function": {
            "name": "weather",
            "description": "Today's weather, in °C or °F.",
            "parameters": {
                "type": "object",
                "properties": {
                    "city": {"type": "string", "description": "Such as <Köln>."},
                    "unit": {"type": "string", "enum": ["C", "F"], "default": "C"},
                    "hours": {
                        "type": "array",
                        "items": {"type": "integer"},
                        "description": "When.",
                    },
                    "near": {
                        "type": "object",
                        "description": "A place.",
                        "properties": {"km": {"type": ["number", "null"], "minimum": 0.5}},
                        "required": ["km"],
                    },
                },
                "required": ["city"],
            },
        },
    },
    {
        "type": "function",
        "function": {
            "name": "clock",
            "description": "The time.",
            "parameters": {"type": "object", "properties": {}},
        },
    },
]
WEATHER = call(
    "weather", {"city": "Köln", "hours": [1, 2], "near": {"km": 1e-05}, "wet": True}, "call00001"
)
ASK = turn("user", "Is it warm in Köln?")
RESULT = turn("tool", "21 degrees", name="weather", tool_call_id="call00001")
TOLD = turn("assistant", "It is warm.")

WITH_EXTRAS = [
    {"messages": [ASK, TOLD], "tools": TOOLS},
    {"messages": [SYSTEM, ASK, turn("assistant", "", tool_calls=[WEATHER])], "tools": TOOLS},
    {
        "messages": [ASK, turn("assistant", None, tool_calls=[WEATHER]), RESULT, TOLD],
        "tools": TOOLS,
    },
    {"messages": [ASK, turn("assistant", "", tool_calls=[WEATHER]), RESULT, *THREE_ROUNDS[:2]]},
    {
        "messages": [
            SYSTEM,
            ASK,
            turn("assistant", "I will look.", tool_calls=[WEATHER, call("clock", {}, "call00002")]),
            RESULT,
            turn("tool", '{"time": "noon"}', name="clock", tool_call_id="call00002"),
            TOLD,
            *THREE_ROUNDS[:2],
        ],
        "tools": TOOLS,
    },
    {
        "messages": [
            ASK,
            turn("assistant", "", tool_calls=[call("weather", '{"city": "Köln"}', "call00001")]),
            RESULT,
            TOLD,
        ],
        "tools": TOOLS,
    },
    {"messages": [ASK, turn("assistant", "Yes.", reasoning_content="It is July.")]},
    {"messages": [ASK, turn("assistant", "Yes.", thinking="It is July."), *THREE_ROUNDS[:2]]},
    {
        "messages": rounds(
            "Warm?", "<think>\nJuly.\n</think>\n\nYes.", "Wet?", "<think>\nNo.\n</think>\n\nNo."
        )
    },
    {"messages": THREE_ROUNDS, "kwargs": {"enable_thinking": False}},
    {"messages": THREE_ROUNDS[:2], "kwargs": {"enable_thinking": True, "reasoning_effort": "high"}},
    {
        "messages": rounds(
            *[[{"type": "text", "text": text}] for text in ("Name a bird.", "A wren.")]
        )
    },
    {"messages": [turn("assistant", "Welcome."), *THREE_ROUNDS[:2]]},
    {"messages": [ASK, TOLD, turn("assistant", "And dry.")]},
]
