import pytest

SESSIONS = {
    "for": """
        for x in xs:
            with tf.Session() as sess:  # found
                sess.run(x)
    """,
    "while, interactive": """
        while more():
            sess = tf.compat.v1.InteractiveSession()  # found
    """,
    "import aliases": """
        import tensorflow.compat.v1 as v1
        from tensorflow import Session as S
        from tensorflow.compat import v1 as old
        from tensorflow.python.client import session
        Made = v1.Session
        for x in xs:
            v1.Session()  # found
            S()  # found
            old.Session()  # found
            session.Session()  # found
            Made()  # found
    """,
    "star import": """
        from tensorflow import *
        for x in xs:
            Session()  # found
    """,
    "import that falls back": """
        try:
            import tensorflow.compat.v1 as flow
        except ImportError:
            import tensorflow as flow
        def run(x):
            return flow.Session().run(x)  # found
        [run(x) for x in xs]
    """,
    "builtin map": """
        def run(x):
            return tf.Session().run(x)  # found
        list(map(run, xs))
    """,
    "methods and a base class": """
        class Base:
            def open(self):
                return tf.Session()  # found
        class Model(Base):
            def score(self, x):
                return self.open().run(x)
        class Server:
            def __init__(self):
                self.model = Model()
            def serve(self, xs):
                for x in xs:
                    self.model.score(x)
    """,
    "object passed as an argument": """
        def serve(model):
            for x in xs:
                model.score(x)
        class Model:
            def score(self, x):
                tf.Session()  # found
        serve(Model())
    """,
    "constructor and static method": """
        class Model:
            def __init__(self):
                self.sess = tf.Session()  # found
            @staticmethod
            def once():
                tf.Session()  # found
        for x in xs:
            Model()
            Model.once()
    """,
    "parameter named after its class": """
        class JobRunner:
            def step(self):
                tf.Session()  # found
        def drive(job_runner):
            while True:
                job_runner.step()
    """,
    "callback": """
        def repeat(action):
            for _ in range(9):
                action()
        repeat(lambda: tf.Session())  # found
    """,
    "mutual recursion": """
        def a():
            b()
        def b():
            a()
            tf.Session()  # found
        for x in xs:
            a()
    """,
    "made once": """
        with tf.Session() as sess:
            for x in xs:
                sess.run(x)
        for y in tf.Session().run(ys):
            pass
        else:
            tf.Session()
    """,
    "other sessions": """
        import requests
        import tensorflow as tf
        from sqlalchemy.orm import Session
        for x in xs:
            requests.Session()
            Session()
    """,
    "another module called tf": """
        import transforms as tf
        for x in xs:
            tf.Session()
    """,
    "defined in a loop but not called": """
        for x in xs:
            def later():
                return tf.Session()
    """,
    "same method name on another class": """
        class A:
            def run(self):
                tf.Session()
        class B:
            def run(self):
                pass
        A().run()
        b = B()
        for x in xs:
            b.run()
    """,
    "made on first use": """
        import functools
        import tensorflow as tf
        class Lazy:
            def a(self):
                if self.sess is None:
                    self.sess = tf.Session()
            def b(self):
                if self.other:
                    return self.other
                self.other = tf.Session()
            def c(self, key):
                if key not in self.sessions:
                    self.sessions[key] = tf.Session()
        @functools.lru_cache(None)
        def shared():
            return tf.Session()
        lazy = Lazy()
        for i in range(9):
            lazy.a(), lazy.b(), lazy.c(i), shared()
            if i == 0:
                tf.Session()
    """,
    "made only where none is given": """
        def score(x, sess=None):
            if sess is None:
                sess = tf.Session()  # found
            return sess.run(x)
        def rate(x, sess=None):
            sess = sess or tf.Session()
            return sess.run(x)
        shared = tf.Session()
        for x in xs:
            score(x)
            rate(x, shared)
    """,
    "retry": """
        while True:
            try:
                sess = tf.Session(target)
                break
            except OSError:
                pass
    """,
    "silenced": """
        def helper():
            tf.Session()
        for x in xs:
            tf.Session()  # verdiff: ignore
            tf.Session()  # Verdiff: Ignore[missing-cache, SESSION-IN-LOOP] on purpose
            # verdiff: ignore
            tf.Session()
            helper()  # verdiff: ignore
            tf.Session(
                config=config,
            )  # verdiff: ignore
            tf.Session()  # verdiff: ignore[missing-cache]  # found
            tf.Session("# verdiff: ignore")  # found
    """,
}


@pytest.mark.parametrize("source", SESSIONS.values(), ids=SESSIONS)
def test_session_in_loop(check, source):
    check("session-in-loop", source)


@pytest.mark.parametrize(
    ("imports", "call"),
    [
        ("from pkg.api import score", "score"),
        ("from pkg import api as a", "a.score"),
        ("import pkg.api", "pkg.api.score"),
        ("from pkg.api import *", "score"),
    ],
)
@pytest.mark.parametrize("root", ["", "src/"])
@pytest.mark.parametrize("package_file", ["__init__.py", "other.py"])
def test_chain_across_files(check, imports, call, root, package_file):
    others = {
        f"{root}pkg/{package_file}": "",
        f"{root}pkg/api.py": "from . import core\ndef score(x):\n    return core.run(x)",
        f"{root}pkg/core.py": "import tensorflow as t\ndef run(x):\n    t.Session()  # found",
    }
    (finding,) = check("session-in-loop", f"{imports}\nfor x in xs:\n    {call}(x)", others)
    assert [link.where for link in finding.chain] == [
        "main.py:2",
        "main.py:3",
        f"{root}pkg/api.py:3",
        f"{root}pkg/core.py:3",
    ]
    assert "score -> run" in finding.message


def test_an_import_means_the_nearest_file(check):
    others = {
        "a/train.py": "import utils\nfor x in xs:\n    utils.run()",
        "a/utils.py": "def run():\n    pass",
        "b/utils.py": "import tensorflow as tf\ndef run():\n    tf.Session()",
    }
    check("session-in-loop", "", others)
