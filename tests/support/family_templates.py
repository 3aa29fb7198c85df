"""Small templates in the formats of gpt-oss, Gemma 4 and Mistral, with their quirks."""

HARMONY = (
    "<|start|>system<|message|>Effort: {{ reasoning_effort | default('medium') }}<|end|>"
    "<|start|>developer<|message|>"
    "{{ messages[0].content if messages[0].role in ['system', 'developer'] }}"
    "{% for f in (tools or []) | map(attribute='function') %}{{ f.name + ': ' + f.description }}"
    "{% for p in f.get('parameters', {}).get('properties', {}).values() %}"
    "{{ ' =' + p.default if p.enum and p.default is defined }}{% endfor %};{% endfor %}<|end|>"
    "{% set last = namespace(name='') %}{% for m in messages %}"
    "{% if m.role == 'user' %}<|start|>user<|message|>{{ m.content }}<|end|>"
    "{% elif m.role == 'tool' %}<|start|>functions.{{ last.name }} to=assistant"
    "<|channel|>commentary<|message|>{{ m.content }}<|end|>"
    "{% elif m.tool_calls %}{{ raise_exception('Not both') if m.content and m.thinking }}"
    "{% if m.content or m.thinking %}<|start|>assistant<|channel|>analysis<|message|>"
    "{{ m.content or m.thinking }}<|end|>{% endif %}"
    "{% set last.name = m.tool_calls[0].function.name %}"
    "<|start|>assistant to=functions.{{ last.name }}<|channel|>commentary json<|message|>"
    "{{ m.tool_calls[0].function.arguments | tojson }}<|call|>"
    "{% elif m.role == 'assistant' %}"
    "<|start|>assistant<|channel|>final<|message|>{{ m.content }}<|end|>"
    "{% endif %}{% endfor %}{{ '<|start|>assistant' if add_generation_prompt }}"
)

GEMMA = (
    "{{ '<|think|>' if enable_thinking }}{{ tools | tojson if tools }}"
    "{% for m in messages if m.role != 'tool' %}"
    "{% if not (m.role == 'assistant' and loop.previtem and loop.previtem.tool_calls) %}"
    "<|turn>{{ m.role }}:{% endif %}"
    "{% if m.tool_calls and m.reasoning_content %}"
    "{{ '<|channel>thought\n' + m.reasoning_content }}<channel|>{% endif %}"
    "{% for c in m.tool_calls %}<|tool_call>call:{{ c.function.name }}{{ '{' }}"
    '{% for k, v in c.function.arguments.items() %}{{ k }}:<|"|>{{ v }}<|"|>{% endfor %}'
    "}<tool_call|>{% endfor %}"
    "{% for c in m.tool_calls %}{% for r in messages if r.tool_call_id == c.id %}"
    "<|tool_response>{{ r.content }}<tool_response|>{% endfor %}{% endfor %}"
    "{{ m.content + '<turn|>' if m.content or not m.tool_calls }}{% endfor %}"
    "{% if messages[-1].role != 'tool' %}<|turn>assistant:"
    "{{ '<|channel>thought\n<channel|>' if not enable_thinking }}{% endif %}"
)


def _mistral(after_name):
    return (
        "Think in [THINK] and [/THINK].{{ tools | tojson if tools }}{% for m in messages %}"
        "{% if m.role == 'assistant' %}{{ m.content }}{% for c in m.tool_calls %}"
        "[TOOL_CALLS]{{ c.function.name }}" + after_name + "{{ c.function.arguments | tojson }}"
        "{% endfor %}</s>{% else %}[{{ m.role }}]{{ m.content }}[/{{ m.role }}]{% endif %}"
        "{% endfor %}"
    )


MISTRAL = _mistral("[ARGS]")
MISTRAL_WITH_IDS = _mistral("[CALL_ID]{{ c.id }}[ARGS]")
