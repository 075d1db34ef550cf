import pytest

GROWTH = {
    "op beside a run": """
        sess = tf.Session()
        for i in range(100):
            loss = tf.reduce_mean(tf.square(y))  # found
            sess.run(loss)
            tf.logging.info("step")
            writer.add_summary(tf.Summary(value=[tf.Summary.Value(tag="a")]))
    """,
    "assign, get_next and Saver": """
        v = tf.Variable(0)
        iterator = tf.data.Dataset.range(9).make_one_shot_iterator()
        with tf.Session() as s:
            for i in range(100):
                s.run(v.assign(i))  # found
                s.run(iterator.get_next())  # found
                tf.train.Saver().save(s, "x")  # found
    """,
    "optimiser": """
        with tf.Session() as s:
            for i in range(100):
                s.run(tf.train.AdamOptimizer().minimize(loss))  # found
    """,
    "operators": """
        x = tf.constant([1.0])
        with tf.Session() as sess:
            for i in range(100):
                sess.run(x * i)  # found
                sess.run(x[i])  # found
                (x + 1).eval()  # found
    """,
    "operator assigned first": """
        x = tf.constant(1.0)
        with tf.Session() as sess:
            for i in range(100):
                x = x + 1
                print(sess.run(x))  # found
    """,
    "eval": """
        with tf.Session():
            for row in rows:
                print(tf.argmax(row).eval())  # found
    """,
    "builder called in the loop": """
        def accuracy(a, b):
            return tf.reduce_mean(tf.equal(a, b))
        for i in range(100):
            sess.run(accuracy(a, b))  # found
    """,
    "step called in the loop": """
        class Agent:
            def sync(self):
                self.sess.run(tf.assign(self.a, self.b))  # found
        agent = Agent()
        while True:
            agent.sync()
    """,
    "built before": """
        ops = [tf.square(x) for x in xs]
        x = tf.placeholder(tf.float32)
        with tf.Session() as sess:
            for i in range(100):
                sess.run(ops[i], {x: np.ones(3) * i})
                total = sess.run(x) * 2
                saver.save(sess, tf.train.latest_checkpoint("."))
    """,
    "only builds": """
        for size in sizes:
            x = tf.layers.dense(x, size)
        tf.Session().run(x)
    """,
    "eager": """
        for x in xs:
            tf.square(x).numpy()
            model.eval()
            subprocess.run(["ls"])
    """,
    "new graph on each pass": """
        for size in sizes:
            tf.reset_default_graph()
            tf.Session().run(tf.ones(size))
        for size in sizes:
            with tf.Graph().as_default():
                tf.Session().run(tf.ones(size))
    """,
    "a different op for each part": """
        for name, layer in end_points.items():
            sess.run(tf.reduce_mean(layer))
        for index, phase in enumerate(["train", "test"]):
            sess.run(tf.reduce_mean(losses[phase]))
        for step in range(100):
            for variable in tf.trainable_variables():
                sess.run(tf.norm(variable))  # found
    """,
    "unit test over examples": """
        class NormTest(tf.test.TestCase):
            def test_axes(self):
                for axis in range(3):
                    sess.run(tf.norm(x, axis=axis))
    """,
    "library for eager and graph callers": """
        def value_of(tensor):
            return tensor.numpy() if tf.executing_eagerly() else sess.run(tensor)
        for step in range(100):
            value_of(tf.square(x))
    """,
    "helper whose result is not run": """
        def is_last(kind):
            return tf.equal(kind, 2) if tf.is_tensor(kind) else kind == 2
        while not is_last(kind):
            kind = sess.run(step)
    """,
    "loading each variable once": """
        for variable, value in zip(variables, values):
            sess.run(variable.assign(value))
    """,
}

FUNCTIONS = {
    "wrapped": """
        for x in xs:
            tf.function(step)(x)  # found
    """,
    "decorated": """
        from tensorflow import function as compiled
        for x in xs:
            @compiled(jit_compile=True)  # found
            def step():
                return x
            step()
    """,
    "inside a called function": """
        def run(x):
            @tf.function  # found
            def step():
                return x * 2
            return step()
        for x in xs:
            run(x)
    """,
    "made once": """
        @tf.function
        def step(x):
            return x
        fast = tf.function(step)
        for x in xs:
            step(x), fast(x)
    """,
    "inside a traced function": """
        @tf.function
        def outer(x):
            return tf.function(inner)(x)
        for x in xs:
            outer(x)
    """,
    "factory for each object": """
        def finaliser(metric):
            @tf.function
            def finalise():
                return metric.result()
            return finalise
        finalisers = [finaliser(metric) for metric in metrics]
    """,
    "one for each callable": """
        fast = [tf.function(f) for f in functions]
        for layer in layers:
            layer.call = tf.function(layer.call)
    """,
    "one for each model": """
        for size in sizes:
            model = tf.keras.Sequential()
            step = tf.function(lambda x: model(x))
    """,
}

PREDICTIONS = {
    "row by row": """
        policy = tf.keras.Sequential()
        for row in rows:
            policy.predict(row)  # found
        policy.predict(rows)
    """,
    "same input again": """
        from keras.models import load_model
        m = load_model("m.h5")
        for _ in range(100):
            m.predict(x)  # found
    """,
    "agent": """
        from tensorflow import keras
        class Agent:
            def __init__(self):
                self.q = self.build()
            def build(self):
                return keras.Model(a, b)
            def act(self, state):
                return self.q.predict(state)  # found
        agent = Agent()
        while True:
            state = step(agent.act(state))
    """,
    "subclass": """
        class Net(tf.keras.Model):
            pass
        net = Net()
        ys = [net.predict(x) for x in xs]  # found
    """,
    "name reused later": """
        net = tf.keras.Sequential()
        def generate():
            for x in xs:
                net.predict(x)  # found
        generate()
        net = None
    """,
    "model from elsewhere": """
        def score(model, rows):
            for row in rows:
                model.predict(row)  # found
    """,
    "other libraries": """
        import tensorflow as tf
        from sklearn.svm import SVC
        class Own:
            def predict(self, x):
                return x
        model, own_model = SVC(), Own()
        for row in rows:
            model.predict(row)
            own_model.predict(row)
    """,
    "whole evaluations": """
        model = tf.keras.Sequential()
        for epoch in range(9):
            model.fit(x, y)
            model.predict(x_test)
        for member in [tf.keras.Sequential(), model]:
            member.predict(x_test)
        for train, test in folds:
            fresh = tf.keras.Sequential()
            fresh.predict(x[test])
        for chunk in chunks:
            model.predict(chunk, batch_size=512)
        for images in dataset.take(1):
            model.predict(images)
    """,
    "evaluation during training": """
        model = tf.keras.Sequential()
        def evaluate(step):
            model.predict(x_test)
        for step in range(100):
            model.train_on_batch(x, y)
            evaluate(step)
    """,
    "the fixes": """
        model = tf.keras.Sequential()
        for row in rows:
            model(row), model.predict_on_batch(row)
    """,
}


@pytest.mark.parametrize("source", GROWTH.values(), ids=GROWTH)
def test_graph_growth_in_loop(check, source):
    check("graph-growth-in-loop", source)


@pytest.mark.parametrize("source", FUNCTIONS.values(), ids=FUNCTIONS)
def test_function_in_loop(check, source):
    check("function-in-loop", source)


@pytest.mark.parametrize("source", PREDICTIONS.values(), ids=PREDICTIONS)
def test_predict_in_loop(check, source):
    check("predict-in-loop", source)
