"""TensorFlow by hand, under `tf.function` with or without XLA."""
