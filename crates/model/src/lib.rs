//! Model providers behind one stream type.
