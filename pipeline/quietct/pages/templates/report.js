"use strict";
const element = (id) => document.getElementById(id);
// The index puts its order and filter in the link to this page, and gets them back.
element("back").hash = location.hash;
if (element("scan")) {
{% include "pictures.js" %}

{% include "pane.js" %}

{% include "viewer.js" %}

}
