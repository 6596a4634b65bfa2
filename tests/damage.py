"""A Hypothesis strategy for bytes that are nearly right."""

from hypothesis import strategies as st


def damaged(original, alphabet):
    """`original`, with a few short stretches replaced by bytes of `alphabet`."""

    def apply(edits):
        data = bytearray(original)
        for at, removed, inserted in edits:
            data[at : at + removed] = inserted
        return bytes(data)

    places, byte = st.sampled_from(range(len(original))), st.sampled_from(alphabet)
    # Bytes that keep the length leave more of a message readable.
    overwrite = st.tuples(places, st.just(1), st.tuples(byte))
    splice = st.tuples(places, st.integers(0, 7), st.lists(byte, max_size=5))
    return st.lists(overwrite | splice, min_size=1, max_size=3).map(apply)
