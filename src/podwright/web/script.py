"""The page, which Streamlit runs from the top after every change. The address is its state."""

import streamlit as st

from podwright.web import inputs, markup, outputs
from podwright.web.address import from_query

_ICON = (
    '<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 9 9">'
    '<path fill="#0072b2" d="M0 0h4v4H0zM5 0h4v4H5zM0 5h4v4H0zM5 5h4v4H5z"/></svg>'
)

st.set_page_config("Podwright", _ICON, layout="wide")
st.html(markup.style())
question, faults = from_query({name: st.query_params.get_all(name) for name in st.query_params})
inputs.tabs(question)
# The style sheet puts the form beside the others, or on a phone between them.
with st.container(key="page"):
    lead, form, rest, busy = (st.container(key=key) for key in ("lead", "form", "rest", "busy"))
with form:
    inputs.form(question)
if refusal := inputs.refused_upload():
    faults.append(refusal)
if faults:
    lead.html(markup.message("This cannot be read", faults, kind="error"))
    lead.button("Answer the form as it stands", on_click=inputs.go_to, args=(question,))
else:
    outputs.show(question, lead, rest, busy)
