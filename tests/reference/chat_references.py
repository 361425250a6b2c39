"""What Transformers makes of small templates of our own, for data/chat/chat_test.cc."""

import json
import re

import transformers as hf
from conversations import PLAIN, WITH_EXTRAS

VARIABLES = {
    "s": "  Größe: a-b (c) ΟΔΟΣ 🙂\n",
    "n": [3, 1, 2],
    "d": {"b": 1, "A": [True, None, 0.1], "items": "é\"'\n\x7f", "_x": {}},
    "p": [{"k": "b", "v": {"w": 1}}, {"k": "A", "v": {"w": 2}}, {"k": "a", "v": {}}],
}

# Each line is a template, in which ␤ is a line break.
SNIPPETS = r"""
a␤  {% if 1 %}␤  b␤  {% endif %}␤c␤␤
  {# x #}␤a {#- y -#} b {%+ if 1 +%}␤ {{- 1 -}} ␤ {%- endif %} {% if 1 %}x{% endif %}␤ {{ 2 }}␤{
{% raw %}␤ {{ a }} {% b %}␤ {% endraw %}␤x {%- raw -%} y {%- endraw -%} z
{{ 'a' "b" '\n\t\\\'\q\x41\u00e9\U0001f642\101}}' }}{{ {'a': {'b': 1}}}}{{ 1_000 }}{{ [[1, 2]].0.1 }}
{{ d }} {{ (1,) }} {{ () }} {{ 1, 'a' }} {{ [s, "'", x, '\u200b\xa0'] }} {{ none }} {{ x }}
{{ [1.0, 1e16, 1e15, 0.0001, 0.00001, -2.5e-7, 1 / 3, 4 / 2, -0.0] }}
{{ [7 // 2, -7 // 2, -7 % 3, 7 % -3, 2 ** 3 ** 2, -2 ** 2, true + 1, 1 + 2 * 3, 1 - 2 - 3, +1] }}
{{ 'ab' * 2 }} {{ 2 * [1] }} {{ 'a' * -1 }} {{ n + [4] }} {{ 1 ~ none ~ x ~ 'a' }} {{ 'a' + s | trim }}
{{ [0 or 'a', '' and 1, [] or {}, not x, not 1 == 2, 1 < 2 < 2, 1 == 1.0 == true, x == y, x != none] }}
{{ ['a' in s, 'b' in d, 4 not in n, 1 in x, x in n, n < [3, 2], 'é' > 'z', (1,) == [1], d == dict(d)] }}
{{ 1 if x }}|{{ 1 if x else 2 if y else 3 }}|{{ (1 if x) is defined }}
{{ s | length }} {{ s[4] }}{{ s[-2] }}{{ s[99] }} {{ s[2:7] }} {{ s[::-1] }} {{ s[-4:] }} {{ s[1:9:3] }} {{ s[5:2] }}
{{ [n[1:], n[:-1], n[::-1], n[-9:9], n[9::-2], n[none:1], n[3], n[-1], n['a'], none[0], none.a] }}
{{ d.b }} {{ d['items'] }} {{ d.items is callable }} {{ d._x }} {{ d.pop is defined }} {{ s.__class__ }}
{{ [d.get('b'), d.get('z'), d.get('z', 2), d.keys() | list, d.values() | first, d.items() | last] }}
{{ [s.strip(), s.lstrip(), s.rstrip('\n🙂'), s.split(), s.split(' ', 3), s.split(none, 1), s.rsplit(none, 1), s.rsplit('-', 1), ''.split(','), 'aaa'.rsplit('aa')] }}
{{ [s.upper(), s.lower(), s.title(), s | title, 'éCOLE' | capitalize, 'a\r\nb\n\nc\x0b'.splitlines(), s.isspace()] }}
{{ [s.startswith(('x', ' ')), s.endswith(''), s.find('e'), s.rfind(' '), s.find(' ', 3), s.find('z'), s.count(' '), n.index(2), n.count(1)] }}
{{ [s.replace(' ', '', 3), 'éb' | replace('', '-'), ', '.join(d), 'ab'.removeprefix('a'), 'ab'.removesuffix('a')] }}
{{ '{} {{{}}} {a}'.format(1, 'b', a=n) }} {{ '%s: %d%%' % ('a', 3) }} {{ '%s!' | format(n) }}
{{ d | tojson }} {{ [d, [], s] | tojson(indent=2) }} {{ {1: s, none: (1,)} | tojson(ensure_ascii=true) }} {{ d | tojson(sort_keys=true, separators=(',', ':')) }}
{{ [x | default('a'), none | default('a'), '' | d('a', true), x | length, x | list, x | trim, x | items | list, none | string] }}
{{ ['3' | int, ' 3.9 ' | int, 'x' | int(7), none | int, -2.5 | int, '1e2' | float, 'x' | float, -3 | abs, n | sum, n | min, n | max] }}
{{ [n | sort, n | sort(reverse=true), p | sort(attribute='k'), d | dictsort, n | reverse | list, 'aé' | reverse, [] | first] }}
{{ [p | map(attribute='v.w', default=0) | list, p | map(attribute='k') | map('upper') | join('-'), p | join(attribute='k'), ['a', 'A', 'b'] | unique | list] }}
{{ [n | select('odd') | list, n | reject('in', [1]) | list, p | selectattr('k', 'equalto', 'a') | list, p | rejectattr('v') | list, none | select | list] }}
{% if [] | select %}a generator is true{% endif %} {{ 'a\n\nb\n' | indent(2) }} {{ 'a\n\nb' | indent('>', true, true) }}
{{ '<' + ('<' | safe) + '&' }} {{ '<' ~ ('<' | safe) }} {{ '<"' | e }}
{% for v in [x, none, true, 1, 1.5, s, n, d, d.keys(), range(1)] %}{{ [v is defined, v is none, v is boolean, v is integer, v is number, v is float, v is string, v is mapping, v is sequence, v is iterable, v is true] | map('int') | join }} {% endfor %}
{{ [4 is divisibleby 2, 1 is not in n, false is sameas false, 0 is sameas false, 2 is gt(1), 2 is even and 1] }}
{% for v in n %}{{ [loop.index, loop.revindex0, loop.first, loop.last, loop.length, loop.previtem, loop.nextitem] }}{% endfor %}
{% for a, (b, c) in [(1, 'xy')] %}{{ a }}{{ c }}{% endfor %} {% for v in n if v > 1 %}{{ loop.length }}{% endfor %} {% for v in x %}{% else %}none{% endfor %}
{% for v in range(9, 0, -2) %}{% if v == 7 %}{% continue %}{% elif v == 3 %}{% break %}{% endif %}{{ v }}{% endfor %}
{% set ns = namespace(on=true) %}{% for v in n if ns.on %}{{ v }}{% set ns.on = v != 1 %}{% endfor %}{{ ns['on'] }}
{% set a = 0 %}{% for v in n %}{{ a }}{{ b }}{% set a = v %}{% set b = v %}{{ a }}{% endfor %}{{ a }}{{ v }}{% if 1 %}{% set c, e = 1, 2 %}{% endif %}{{ e }}
{% set a %} {% set b = 1 %}{{ b }} {% endset %}[{{ a }}{{ b }}]{% generation %}{% set c = 1 %}g{% endgeneration %}{{ c }}
{% macro f(a, b=a + 1, c=none) %}{{ [a, b, c, g, v] }}{% endmacro %}{% set g = 1 %}{% for v in [0] %}{{ f(1) }}{{ f(1, x, c=2) | upper }}{{ f(*[1], **{'c': 3}) }}{% endfor %}
{% macro down(k) %}{{ k }}{{ down(k - 1) if k }}{% endmacro %}{{ down(20) }} {{ dict(d._x, a=1) }} {{ dict([(1, 2), (1, 3)]) }}
{{ messages }} {{ tools }} {{ documents }} {{ add_generation_prompt }} {{ bos_token }} {{ strftime_now is defined }}
{{ x.a }}
{{ x + 1 }}
{{ 'a' + 1 }}
{{ 'a' + none }}
{{ n + (1,) }}
{{ 1 // 0 }}
{{ 1 in s }}
{{ none | length }}
{{ n | select | length }}
{{ x | tojson }}
{{ n.append(1) }}
{{ d[1:] }}
{{ range(100001) | length }}
{% for v in none %}{% endfor %}
{% set a, b = n %}
{% set d.a = 1 %}
{% set ns = namespace(_a=1) %}
{% macro f(a) %}{% endmacro %}{{ f(1, 2) }}
{% break %}
{% if 1 %}
{{ 1 +}}
""".strip().split("\n")

# Lockstep is given each with its marks and without, and must count the same tokens.
MARKED = {
    "headers": """{{ bos_token }}{% for m in messages %}
{% if loop.first and m.role != 'system' %}<|open|>system␤Be kind.<|close|>␤{% endif %}
<|open|>{{ m.role }}␤{% if m.role == 'assistant' %}«{{ m.content }}{{ m.tool_calls | default('') }}<|close|>␤»
{% else %}{{ m.content }}<|close|>␤{% endif %}
{% endfor %}{% if add_generation_prompt %}<|open|>assistant␤{% endif %}""",
    # A later question takes the reasoning out of an answer, and the prompt opens a new block.
    "reasoning": """{% for m in messages %}<|open|>{{ m.role }}␤
{% if m.role != 'assistant' %}{{ m.content }}<|close|>
{% elif loop.last %}<think>␤«{{ m.reasoning_content }}</think>{{ m.content }}<|close|>»
{% else %}«{{ m.content }}<|close|>»{% endif %}
{% endfor %}{% if add_generation_prompt %}<|open|>assistant␤<think>␤{% endif %}""",
    # The system's text moves to the last question, and an answer has no header.
    "moving system": """{% for m in messages if m.role != 'system' %}
{% if m.role == 'assistant' %}« {{ m.content | trim }}{{ eos_token }}»
{% else %}Q: {{ messages[0].content if loop.revindex < 3 and messages[0].role == 'system' }} {{ m.content }} A:{% endif %}
{% endfor %}""",
    # No special token divides the turns, and a token may reach across an answer's ends.
    "plain": """{% for m in messages %}{{ m.role }}: {% if m.role == 'assistant' %}
«{{ m.content }}␤»{% else %}{{ m.content }}␤{% endif %}
{% endfor %}{% if add_generation_prompt %}assistant: {% endif %}""",
    # No loop goes through the messages themselves.
    "indices": """{% for i in range(messages | length) %}{% set m = messages[i] %}{{ m.role }}:
{% if m.role == 'assistant' %}« {{ m.content }}<|close|>»{% else %} {{ m.content }}␤{% endif %}
{% endfor %}{% if add_generation_prompt %}assistant:{% endif %}""",
}
CONVERSATIONS = [PLAIN[i] for i in (3, 6, 7, 9)] + [WITH_EXTRAS[i] for i in (3, 6, 12)]
SPECIAL = {"bos_token": "<|bos|>", "eos_token": "<|eos|>"}
TURN_TOKENS = ["<|open|>", "<|close|>"]


def with_marks(text):
    text = re.sub("\n", "", text).replace("␤", "{{ '\\n' }}")
    return text.replace("«", "{% generation %}").replace("»", "{% endgeneration %}")


def render(tokenizer, snippet, messages):
    template = snippet.replace("␤", "\n")
    try:
        text = tokenizer.apply_chat_template(
            messages, chat_template=template, tokenize=False, **VARIABLES
        )
    except Exception:
        text = None
    return {"template": template, "text": text}


def encode(tokenizer, template, case):
    encoding = tokenizer.apply_chat_template(
        case["messages"], chat_template=template, return_assistant_tokens_mask=True
    )
    return {
        "ids": " ".join(map(str, encoding["input_ids"])),
        "counted": "".join(map(str, encoding["assistant_masks"])),
    }


def write(data):
    config = SPECIAL | {"extra_special_tokens": TURN_TOKENS}
    tokenizers = {
        name: hf.PreTrainedTokenizerFast(
            tokenizer_file=str(data / "tokenizers" / name / "tokenizer.json"), **config
        )
        for name in ("gpt2", "llama2_legacy")
    }
    templates = {name: with_marks(text) for name, text in MARKED.items()}
    messages = [{"role": "user", "content": None, "reasoning": "Why?"}]
    result = {
        "config": config | {"tokenizer_class": "PreTrainedTokenizerFast"},
        "messages": messages,
        "variables": VARIABLES,
        "snippets": [render(tokenizers["gpt2"], snippet, messages) for snippet in SNIPPETS],
        "templates": templates,
        "conversations": [case["messages"] for case in CONVERSATIONS],
        "encodings": [
            {"tokenizer": name, "template": key, "conversation": i}
            | encode(tokenizer, template, case)
            for name, tokenizer in tokenizers.items()
            for key, template in templates.items()
            for i, case in enumerate(CONVERSATIONS)
        ],
    }

    def lines(value):
        if not isinstance(value, list):
            return json.dumps(value, ensure_ascii=False)
        return "[\n" + ",\n".join(json.dumps(item, ensure_ascii=False) for item in value) + "\n]"

    members = ",\n".join(f'"{key}": {lines(value)}' for key, value in result.items())
    (data / "chat.json").write_text("{\n" + members + "\n}\n")
