"""A scripted model that speaks Anthropic's, OpenAI's and Google's streaming APIs on loopback.

    model_api.py PORT FOLDER

It asks for one shell command a turn, from the JSON list in FOLDER/calls, and writes what the agent
reports of call N to FOLDER/result.N. A call is a string, or the tool's whole arguments. While
FOLDER/pause.N exists, it holds call N back. A member "tool" names another tool than the shell.
Each request is appended to FOLDER/requests.
"""
import json
import sys
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

FOLDER = Path(sys.argv[2])


def next_call(results, key):
    """Returns the arguments of the next call, or None when all have been made."""
    for number, result in enumerate(results):
        text = result if isinstance(result, str) else json.dumps(result)
        (FOLDER / f'result.{number}').write_text(text)
    calls = json.loads((FOLDER / 'calls').read_text())
    if len(results) >= len(calls):
        return None
    while (FOLDER / f'pause.{len(results)}').exists():
        time.sleep(0.05)
    call = calls[len(results)]
    return {key: call} if isinstance(call, str) else call


def anthropic(request):
    results = [part['content'] for message in request['messages']
               if isinstance(message['content'], list)
               for part in message['content'] if part['type'] == 'tool_result']
    shell = next((tool['name'] for tool in request.get('tools', [])
                  if tool['name'] in ('Bash', 'bash')), None)
    call = next_call(results, 'command') if shell else None
    block, delta = {'type': 'text', 'text': ''}, {'type': 'text_delta', 'text': 'done'}
    if call:
        block = {'type': 'tool_use', 'id': f'toolu_{len(results)}', 'input': {},
                 'name': call.pop('tool', shell)}
        delta = {'type': 'input_json_delta', 'partial_json': json.dumps(call)}
    usage = {'input_tokens': 1, 'output_tokens': 1}
    return [
        {'type': 'message_start', 'message': {
            'id': f'msg_{len(results)}', 'type': 'message', 'role': 'assistant', 'content': [],
            'model': request['model'], 'usage': usage}},
        {'type': 'content_block_start', 'index': 0, 'content_block': block},
        {'type': 'content_block_delta', 'index': 0, 'delta': delta},
        {'type': 'content_block_stop', 'index': 0},
        {'type': 'message_delta', 'usage': usage,
         'delta': {'stop_reason': 'tool_use' if call else 'end_turn'}},
        {'type': 'message_stop'},
    ]


def openai(request):
    results = [item['output'] for item in request['input']
               if item.get('type', '').endswith('_call_output')]
    call = next_call(results, 'cmd')
    item = {'type': 'message', 'role': 'assistant',
            'content': [{'type': 'output_text', 'text': 'done'}]}
    if call:
        item = {'type': 'function_call', 'call_id': f'call_{len(results)}',
                'name': 'exec_command', 'arguments': json.dumps(call)}
    if call and 'tool' in call:
        item = {'type': 'custom_tool_call', 'call_id': item['call_id'], 'name': call['tool'],
                'input': call['input']}
    response = {'id': f'resp_{len(results)}'}
    return [{'type': 'response.created', 'response': response},
            {'type': 'response.output_item.done', 'item': item},
            {'type': 'response.completed', 'response': response}]


def google(request):
    results = [part['functionResponse']['response'] for message in request['contents']
               for part in message['parts'] if 'functionResponse' in part]
    results = [result.get('output', result) for result in results]
    call = next_call(results, 'command') if request.get('tools') else None
    part = {'text': 'done'}
    if call:
        part = {'functionCall': {'name': call.pop('tool', 'run_shell_command'), 'args': call}}
    return [{'candidates': [{'content': {'role': 'model', 'parts': [part]},
                             'finishReason': 'STOP'}]}]


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_POST(self):
        body = self.rfile.read(int(self.headers['Content-Length']))
        path = self.path.split('?')[0]
        apis = {'/messages': anthropic, '/responses': openai, ':streamGenerateContent': google}
        answer = next((api for end, api in apis.items() if path.endswith(end)), None)
        if not answer:
            self.send_error(404)
            return
        with (FOLDER / 'requests').open('ab') as requests:
            requests.write(body + b'\n')
        self.send_response(200)
        self.send_header('Content-Type', 'text/event-stream')
        self.end_headers()
        for event in answer(json.loads(body)):
            name = f'event: {event["type"]}\n' if 'type' in event else ''
            self.wfile.write(f'{name}data: {json.dumps(event)}\n\n'.encode())


server = ThreadingHTTPServer(('127.0.0.1', int(sys.argv[1])), Handler)
(FOLDER / 'ready').touch()
server.serve_forever()
