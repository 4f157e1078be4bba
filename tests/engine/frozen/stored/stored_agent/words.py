GREETING = "hello"


class Eyes:
    pass
