"""Task files of CSV and TSV."""

from tests.fuzz.task_project import read_task_file

read = read_task_file


def seeds():
    texts = [
        '\ufeffQuiz\r\n\r\nQuestion,Answer,Topic,As of\r\n"a, ""b""",1,Ferry,2/13/2024\r\nc,,ferry,3/5/2024 9:30\r\n',
        "sep=;\nprompt;case_id;timestep;samples;split\na;ferry;1;2;test\nprompt;timestep;case_id;samples;split\n",
        'prompt\tcase\tdate\n"a\tferry\t2024-03-05T09:00+01:00\nb\tferry\t0001-01-01\nc\tferry\tMar 2024\n',
        "prompt|metadata|tools|workspace\n[{'role': 'user', 'content': 'a'}]|{'b': (1, 2)}|[]|{'files': {'a': 'b'}}\n",
        '```\nid, prompt, agent\n1.23457E+17, "a\nb", reader\n```\n',
        "responses_create_params,reward_model,extra_info\n{'input': 'a'},{},{}\n",
        "problem\na, b\n",
    ]
    return [text.encode() for text in texts]
